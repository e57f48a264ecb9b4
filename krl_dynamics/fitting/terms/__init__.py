"""Named terms that a formula may lack: the library, the search, and the posterior over subsets."""
