"""Records signals from labelled cases, and fits the weights of `routing/` to them."""
