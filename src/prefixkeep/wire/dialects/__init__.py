"""The forms in which a platform carries a Messages call."""
