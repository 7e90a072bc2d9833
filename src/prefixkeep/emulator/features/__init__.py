"""The API's features that hold state or change what the model reads."""
