"""The store: a folder where archives are uploaded once and found again by their content."""
