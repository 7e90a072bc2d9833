"""From a judgement to its causes, and from those to remedies. Nothing here decides a verdict."""
