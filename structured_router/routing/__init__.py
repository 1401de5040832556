"""How one decision is reached: ranking, prompts, grounding, confidence and the strategies."""
