"""The stages of Setia's method and of its variants."""
