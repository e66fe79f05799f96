"""The systems that come with the engine. Importing this package registers them."""

from diffphys.rigid.system import RigidBodies
from diffphys.scene.system import register
from diffphys.systems.appearance.system import AppearanceSystem
from diffphys.systems.character.system import CharacterSystem
from diffphys.systems.cloth.system import ClothSystem
from diffphys.systems.contact.system import ContactSystem
from diffphys.systems.destruction.system import DestructionSystem
from diffphys.systems.fluid.system import FluidSystem
from diffphys.systems.joints.actuators import ActuatorSystem
from diffphys.systems.joints.system import JointSystem
from diffphys.systems.medium.system import MediumSystem
from diffphys.systems.springs.system import SpringSystem
from diffphys.systems.vehicle.system import VehicleSystem

register(
    RigidBodies,
    SpringSystem,
    JointSystem,
    ActuatorSystem,
    ContactSystem,
    ClothSystem,
    VehicleSystem,
    CharacterSystem,
    DestructionSystem,
    MediumSystem,
    AppearanceSystem,
    FluidSystem,
)
