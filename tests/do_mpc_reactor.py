"""The Van de Vusse example, stated in do-mpc."""

import do_mpc

from gpcontrol.examples import van_de_vusse


def reactor_in_do_mpc():
    plant = van_de_vusse.plant
    model = do_mpc.model.Model("continuous")
    x = [model.set_variable("_x", name) for name in plant.states.names]
    u = [model.set_variable("_u", name) for name in plant.inputs.names]
    for name, slope in zip(plant.states.names, van_de_vusse.reactor(x, u), strict=True):
        model.set_rhs(name, slope)
    model.setup()
    mpc = do_mpc.controller.MPC(model)
    mpc.set_param(n_horizon=20, t_step=0.005, collocation_deg=2)
    miss = van_de_vusse.miss([model.x["CA"], model.x["CB"]])
    mpc.set_objective(lterm=miss, mterm=miss)
    mpc.set_rterm(F=0.1, Q=1e-3)
    for kind, name, scale in (("_x", "TR", 100), ("_x", "TK", 100), ("_u", "F", 100), ("_u", "Q", 2000)):
        mpc.scaling[kind, name] = scale
    for kind, box in (("_x", plant.states), ("_u", plant.inputs)):
        for name, (low, high) in box.limits.items():
            mpc.bounds["lower", kind, name], mpc.bounds["upper", kind, name] = low, high
    mpc.setup()
    return mpc
