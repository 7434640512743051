"""The life of a call, in asyncio. It is handed its clock, its store and its way to the provider."""
