"""What every route shares: reading a request, checking its key, and writing a reply."""
