"""The work itself: discovery, snapshot and catch-up. It knows sources and targets only by their protocols."""
