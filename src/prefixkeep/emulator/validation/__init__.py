"""What the API refuses before it looks at thinking."""
