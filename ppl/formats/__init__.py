"""Other tools' files to syntax trees, and models back to text."""
