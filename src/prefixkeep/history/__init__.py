"""From an exchange to a judgement, by what earlier responses have shown."""
