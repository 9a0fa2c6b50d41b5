"""Models: endpoints, and the combinators that take models and are models."""
