"""Eight masses on linear springs, of which two are pushed and measured: a linear plant of sixteen states."""

from masses import measured_chain

mpc, model = measured_chain(8, pushed=(1, 7), stiffening=0)
options = {"model": model}
