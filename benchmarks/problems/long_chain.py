"""Thirty-two masses on stiffening springs, of which four are pushed and measured: sixty-four states."""

from masses import measured_chain

mpc, model = measured_chain(32, pushed=(4, 12, 20, 28))
options = {"model": model, "risk": 0.01}
