"""The UR5 of example-robot-data, as both its controller's model and its outside simulator read it."""

from importlib.metadata import files
from xml.etree import ElementTree

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3"]
ROTOR_INERTIA, GRAVITY = 0.1, 9.81


def description():
    """The URDF, without the meshes, which the dynamics do not need."""
    (path,) = [path for path in files("example-robot-data") if path.name == "ur5_robot.urdf"]
    robot = ElementTree.fromstring(path.read_binary())
    for parent in [robot, *robot.findall("link")]:
        for part in [part for part in parent if part.tag in ("visual", "collision", "gazebo", "transmission")]:
            parent.remove(part)
    return ElementTree.tostring(robot, encoding="unicode")
