"""How operators treat rounding and overflow."""

from ..operators import Trait, having

STEPS = having(Trait.JUMPS)
EXACT = having(Trait.EXACT)
ARITHMETIC = having(Trait.ARITHMETIC)
PRODUCTS = having(Trait.MULTIPLIES)
SUMS_AND_PRODUCTS = having(Trait.ADDS | Trait.MULTIPLIES)
NORMALIZERS = having(Trait.NORMALIZES)
SHORT_CUTS = having(Trait.SHORT_CUT)
WEIGHING = having(Trait.WEIGHS)
RELATIVE = having(Trait.RELATIVE | Trait.ADDS | Trait.MULTIPLIES)
POLES = having(Trait.POLE)
