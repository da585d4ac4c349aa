"""Making a model fit a back end."""
