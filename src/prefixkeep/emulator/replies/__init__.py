"""Made-up replies that keep an agent going."""
