"""From users' files to aligned faces, splits and pairs."""
