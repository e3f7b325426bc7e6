"""The mirror, and the facts about operators, sizes and source lines that it is made of."""
