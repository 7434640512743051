"""An upgrade from the release before, with real processes of both releases and a real Valkey."""
