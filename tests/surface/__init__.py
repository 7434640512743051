"""What programs may rely on from one release to the next."""
