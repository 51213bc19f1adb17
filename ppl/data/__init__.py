"""Tables, arrays and files to labelled columns. Nothing here knows about models."""
