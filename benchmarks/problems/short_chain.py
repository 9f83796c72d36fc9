"""Eight masses on stiffening springs, of which four are pushed and measured: a quarter of `long_chain`."""

from masses import measured_chain

mpc, model = measured_chain(8, pushed=(1, 3, 5, 7))
options = {"model": model, "risk": 0.01}
