"""From exchanges to findings: what was edited, where, and what to send instead."""
