"""What `templates/riccati.c.j2` needs to know of an MPC with diagonal weights and limits on single signals."""

import casadi as ca
import numpy as np

FORMS = {
    ca.OP_ADD: "{} + {}",
    ca.OP_SUB: "{} - {}",
    ca.OP_MUL: "{} * {}",
    ca.OP_DIV: "{} / {}",
    ca.OP_NEG: "-{}",
    ca.OP_SQ: "{0} * {0}",
    ca.OP_TWICE: "2 * {}",
    ca.OP_INV: "1 / {}",
    ca.OP_SQRT: "sqrt({})",
    ca.OP_FMIN: "fmin({}, {})",
    ca.OP_FMAX: "fmax({}, {})",
}


def straight_c(function, kind):
    """A function from one array of this `kind` of number to another. Plain arithmetic works on GCC's vectors too."""
    lines, names = [], {}
    for k in range(function.n_instructions()):
        operation, reads, writes = (
            function.instruction_id(k),
            *(part(k) for part in (function.instruction_input, function.instruction_output)),
        )
        if operation == ca.OP_OUTPUT:
            lines.append(f"out[{writes[1]}] = {names[reads[0]]} - ({kind}){{0}};")
        elif operation == ca.OP_INPUT:
            names[writes[0]] = f"in[{reads[1]}]"
        elif operation == ca.OP_CONST:
            names[writes[0]] = f"({function.instruction_constant(k)!r})"
        else:
            lines.append(f"const {kind} t{k} = {FORMS[operation].format(*(names[i] for i in reads))};")
            names[writes[0]] = f"t{k}"
    head = f"static void {function.name()}(const {kind} *restrict in, {kind} *restrict out)"
    return "\n".join([head, "{", *lines, "}"])


def context(mpc):
    plant, signature, (argument, u, rest) = mpc.plant, mpc.signature, mpc.symbols()
    x, p, *_ = signature.blocks(argument)
    w, following = ca.vertcat(x, u), plant.function(x, u, p)
    slope = ca.jacobian(following, w)
    model = ca.horzcat(slope, following - slope @ w)
    stage, terminal = (
        ca.evalf(ca.hessian(cost, variables)[0]).full()
        for cost, variables in [
            (mpc.objective.stage(argument, u, rest), w),
            (mpc.objective.terminal(argument, rest), x),
        ]
    )
    assert np.array_equal(stage, np.diag(np.diag(stage)))
    limits = np.tile([-np.inf, np.inf], (mpc.horizon + 1, w.numel(), 1))
    for step in range(mpc.horizon + 1):
        found = list(mpc.limits(step).values())
        limits[step, : len(found)] = found
    limits[0, : x.numel()] = -np.inf, np.inf
    linearised = ca.Function("linearised", [ca.vertcat(w, p)], [ca.vcat(model.nonzeros())], {"cse": True})
    return {
        "np": p.numel(),
        "horizon": mpc.horizon,
        "weight": np.diag(stage),
        "terminal": terminal,
        "low": limits[..., 0],
        "high": limits[..., 1],
        "state_at": signature.places["states"],
        "parameter_at": signature.over_horizon(np.arange(argument.numel())),
        "slopes": np.transpose(model.sparsity().get_triplet()),
        "depends": ca.DM(model.sparsity(), 1).full().astype(int),
        "linearised": straight_c(linearised, "vector"),
        "resting": straight_c(ca.Function("resting", [p], [ca.densify(mpc.resting(p))]), "double"),
    }
