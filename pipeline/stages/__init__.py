"""The six stages. All but the reader are plain synchronous code: a batch in, a batch out."""
