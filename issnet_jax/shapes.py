"""Type aliases for the arrays that pass between modules."""

from jax import Array
from jaxtyping import Float, Int, UInt8

type Pixels = UInt8[Array, "n stored_size stored_size 3"]  # as cached
type Images = Float[Array, "n height width 3"]  # RGB in [0, 1]
type FeatureMaps = Float[Array, "n height width channels"]
type Features = Float[Array, "n features"]
type Logits = Float[Array, "n classes"]  # or any scores whose argmax is the prediction
type Labels = Int[Array, " n"]
type Scalar = Float[Array, ""]
