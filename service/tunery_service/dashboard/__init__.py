"""The dashboard: static pages over the API, and the few figures that only they need."""
