"""The problems and the methods of Zheng et al., "Knowledge-based Residual Learning" (IJCAI 2021)."""
