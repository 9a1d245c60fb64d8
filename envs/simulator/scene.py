"""The MJCF that all tasks share: a room, a table and a Franka Panda built from primitives."""

import numpy as np

SIMULATOR = "mujoco"
"""This backend's name, which its demos store as their origin."""
TABLE_HEIGHT = 0.75
HOME = np.array([0.0, 0.1745, 0.0, -0.8727, 0.0, 1.2217, 0.7854])
JOINT_SPEED_LIMITS = np.array([2.175] * 4 + [2.61] * 3)
BASE = np.array([-0.268, -0.007, TABLE_HEIGHT])

# Parts of the arm touch the scene but not each other. Each servo integrates a commanded joint speed into its
# set point, so one command gives smooth motion for a whole control period. All have the same ratio of
# damping to stiffness: the joints then lag alike, and the tool keeps to its path.
_DEFAULTS = """
<default>
  <geom solref="0.01 1" solimp="0.97 0.995 0.001" friction="0.6"/>
  <default class="decor"><geom contype="0" conaffinity="0" mass="0"/></default>
  <default class="arm">
    <geom type="capsule" contype="1" conaffinity="0" density="500" rgba="0.95 0.95 0.96 1"/>
    <joint armature="0.5" range="-2.8973 2.8973"/>
    <general dyntype="integrator" biastype="affine" gainprm="4500" biasprm="0 -4500 -180"
             forcerange="-87 87"/>
    <default class="wrist">
      <joint armature="0.2"/>
      <general gainprm="750" biasprm="0 -750 -30" forcerange="-12 12"/>
    </default>
    <default class="band"><geom type="cylinder" contype="0" mass="0" rgba="0.17 0.18 0.21 1"/></default>
    <default class="finger">
      <joint type="slide" axis="0 1 0" range="0 0.041" armature="1" damping="100"
             solreflimit="0.01 1" solimplimit="0.97 0.995 0.001"/>
      <geom type="box" size="0.0105 0.006 0.027" pos="0 0.006 -0.023" mass="0.1" condim="4" priority="1"
            friction="1.2 0.02" rgba="0.24 0.25 0.28 1"/>
    </default>
  </default>
</default>"""

_ROOM = f"""
<geom name="floor" type="plane" size="0 0 1" rgba="0.42 0.46 0.52 1"/>
<geom class="decor" type="plane" size="0 0 1" pos="-1.6 0 0" zaxis="1 0 0" rgba="0.56 0.63 0.72 1"/>
<geom class="decor" type="plane" size="0 0 1" pos="2 0 0" zaxis="-1 0 0" rgba="0.56 0.63 0.72 1"/>
<geom class="decor" type="plane" size="0 0 1" pos="0 -1.8 0" zaxis="0 1 0" rgba="0.56 0.63 0.72 1"/>
<geom class="decor" type="plane" size="0 0 1" pos="0 1.8 0" zaxis="0 -1 0" rgba="0.56 0.63 0.72 1"/>
<geom class="decor" type="plane" size="0 0 1" pos="0 0 2.8" zaxis="0 0 -1" rgba="0.9 0.9 0.9 1"/>
<geom name="table" type="box" size="0.65 0.55 0.04" pos="0.15 0 {TABLE_HEIGHT - 0.04}"
      rgba="0.83 0.70 0.53 1"/>
<geom class="decor" type="box" size="0.4 0.3 0.335" pos="0.15 0 0.335" rgba="0.25 0.25 0.28 1"/>"""

# Joint 4's `ref` makes every joint angle read as RLBench's does, 0.0698 rad below Franka's.
_ARM = f"""
<body name="base" pos="{BASE[0]} {BASE[1]} {BASE[2]}" childclass="arm">
 <geom class="band" size="0.1" fromto="0 0 0 0 0 0.02"/>
 <geom type="cylinder" size="0.08" fromto="0 0 0.02 0 0 0.14"/>
 <body pos="0 0 0.333" gravcomp="1">
  <joint name="joint1"/>
  <geom class="band" size="0.064" fromto="0 0 -0.193 0 0 -0.178"/>
  <geom size="0.06" fromto="0 0 -0.18 0 -0.02 -0.02"/>
  <body quat="1 -1 0 0" gravcomp="1">
   <joint name="joint2" range="-1.7628 1.7628"/>
   <geom size="0.064" fromto="0 0 -0.055 0 0 0.055"/>
   <geom class="band" size="0.066" fromto="0 0 -0.006 0 0 0.006"/>
   <geom size="0.057" fromto="0 -0.03 0.02 0 -0.19 0"/>
   <body pos="0 -0.316 0" quat="1 1 0 0" gravcomp="1">
    <joint name="joint3"/>
    <geom class="band" size="0.059" fromto="0 0 -0.126 0 0 -0.114"/>
    <geom size="0.055" fromto="0 0 -0.11 0.07 0.02 -0.01"/>
    <body pos="0.0825 0 0" quat="1 1 0 0" gravcomp="1">
     <joint name="joint4" ref="-0.0698" range="-3.1416 -0.1396"/>
     <geom size="0.057" fromto="0 0 -0.05 0 0 0.05"/>
     <geom class="band" size="0.059" fromto="0 0 -0.006 0 0 0.006"/>
     <geom size="0.053" fromto="-0.01 0.01 0.02 -0.0825 0.115 0"/>
     <body pos="-0.0825 0.384 0" quat="1 -1 0 0" gravcomp="1">
      <joint name="joint5" class="wrist"/>
      <geom class="band" size="0.055" fromto="0 0 -0.266 0 0 -0.254"/>
      <geom size="0.044" fromto="0 0 -0.24 0 0.05 -0.02"/>
      <body quat="1 1 0 0" gravcomp="1">
       <joint name="joint6" class="wrist" range="-0.0175 3.7525"/>
       <geom size="0.048" fromto="0 0 -0.05 0 0 0.005"/>
       <geom size="0.04" fromto="0 0 0 0.088 0 0"/>
       <body pos="0.088 0 0" quat="1 1 0 0" gravcomp="1">
        <joint name="joint7" class="wrist"/>
        <geom size="0.043" fromto="0 0 -0.02 0 0 0.07"/>
        <geom class="band" size="0.045" fromto="0 0 0.07 0 0 0.107"/>
        <body name="tool" pos="0 0 0.217" euler="0 0 {3 * np.pi / 4}" gravcomp="1">
         <geom size="0.028" fromto="0 -0.074 -0.084 0 0.074 -0.084"/>
         <geom type="box" size="0.02 0.092 0.016" pos="0 0 -0.064"/>
         <body name="left_finger" childclass="finger" gravcomp="1">
          <joint name="left_finger"/><geom name="left_finger"/>
         </body>
         <body name="right_finger" childclass="finger" quat="0 0 0 1" gravcomp="1">
          <joint name="right_finger"/><geom name="right_finger"/>
         </body>
        </body>
       </body>
      </body>
     </body>
    </body>
   </body>
  </body>
 </body>
</body>"""

_DRIVES = """
<equality>
  <joint joint1="left_finger" joint2="right_finger" solref="0.01 1" solimp="0.97 0.995 0.001"/>
</equality>
<actuator>
  <general class="arm" joint="joint1"/><general class="arm" joint="joint2"/>
  <general class="arm" joint="joint3"/><general class="arm" joint="joint4"/>
  <general class="wrist" joint="joint5"/><general class="wrist" joint="joint6"/>
  <general class="wrist" joint="joint7"/>
  <position joint="left_finger" kp="8000" forcerange="-50 50"/>
</actuator>"""


def scene_mjcf(task_bodies: str) -> str:
    """The whole model. The arm comes first, so its seven joints and two fingers lead `qpos` and `qvel`."""
    return f"""
    <mujoco>
      <compiler angle="radian"/>
      <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10" tolerance="1e-6"/>
      <size memory="4M"/>
      {_DEFAULTS}
      <worldbody>{_ROOM}{_ARM}{task_bodies}</worldbody>
      {_DRIVES}
    </mujoco>"""
