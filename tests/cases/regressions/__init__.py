"""Tests that each start their own broker, and may restart it or run commands against it."""
