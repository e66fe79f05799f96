<?xml version="1.0"?>
<!-- An arm of three links, which stands upright on a fixed base. -->
<robot name="arm">
  <link name="base"/>

  <link name="upper_arm">
    <inertial>
      <origin xyz="0 0 0.2"/>
      <mass value="2.0"/>
      <inertia ixx="0.02792" iyy="0.02792" izz="0.0025" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.2"/>
      <geometry><cylinder radius="0.05" length="0.4"/></geometry>
    </collision>
  </link>
  <joint name="shoulder" type="continuous">
    <parent link="base"/>
    <child link="upper_arm"/>
    <origin xyz="0 0 0.1"/>
    <axis xyz="1 0 0"/>
    <dynamics damping="0.05" friction="0.1"/>
  </joint>

  <link name="forearm">
    <inertial>
      <origin xyz="0 0 0.175"/>
      <mass value="1.2"/>
      <inertia ixx="0.01273" iyy="0.01273" izz="0.00096" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.175"/>
      <geometry><cylinder radius="0.04" length="0.35"/></geometry>
    </collision>
  </link>
  <joint name="elbow" type="continuous">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0 0 0.4"/>
    <axis xyz="0 1 0"/>
    <dynamics damping="0.05" friction="0.1"/>
  </joint>

  <link name="hand">
    <inertial>
      <origin xyz="0 0 0.1"/>
      <mass value="0.5"/>
      <inertia ixx="0.001779" iyy="0.001779" izz="0.000225" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision>
      <origin xyz="0 0 0.1"/>
      <geometry><cylinder radius="0.03" length="0.2"/></geometry>
    </collision>
  </link>
  <joint name="wrist" type="continuous">
    <parent link="forearm"/>
    <child link="hand"/>
    <origin xyz="0 0 0.35"/>
    <axis xyz="0 1 0"/>
    <dynamics damping="0.05" friction="0.1"/>
  </joint>
</robot>
