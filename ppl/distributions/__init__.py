"""One definition for each distribution, written as IR expressions so that every back end shares it."""
