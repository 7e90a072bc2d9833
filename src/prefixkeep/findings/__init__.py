"""What an audit finds, and the one verdict on it."""
