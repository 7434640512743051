"""What released versions stored. Each folder is one format version, and is never written again."""
