"""Running independent tasks on local cores or a cluster, and surviving workers that die or hang."""

from gpcontrol.parallel._workers import Unpickler, Workers, collect_seldom, connect
