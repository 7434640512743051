"""A module per wire format, and one for the providers' APIs that carry them."""
