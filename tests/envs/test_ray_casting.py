import mujoco
import numpy as np
import pytest

from armkit.envs.ray_casting import RayCaster

SCENE = """
<mujoco><worldbody>
  <geom type="box" size="0.3 0.3 0.1" pos="0 0 -0.1" rgba="0 1 0 1"/>
  <geom size="0.2" pos="0 0 0.5" group="3"/>
  <site size="0.05" pos="-0.2 0 0" rgba="0 0 1 1"/>
  <body name="ball" mocap="true"><geom size="0.1" rgba="1 0 0 1"/></body>
</worldbody></mujoco>"""


def test_any_model_is_drawn_with_its_sites_and_without_its_hidden_geoms():
    model = mujoco.MjModel.from_xml_string(SCENE)
    data = mujoco.MjData(model)
    intrinsics = np.array([[20.0, 0, 10], [0, 20, 7], [0, 0, 1]])
    looking_down = np.array([[1.0, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 1], [0, 0, 0, 1]])
    caster = RayCaster(model, data, intrinsics, looking_down, (21, 15))
    for ball_x, centre_depth, centre_colour in ((0.0, 0.9, 0), (0.2, 1.0, 1)):
        data.mocap_pos[0] = ball_x, 0, 0
        mujoco.mj_forward(model, data)
        rgb, depth = caster.render()
        assert rgb.shape == (15, 21, 3) and depth[0, 0] == 0
        assert depth[7, 10] == pytest.approx(centre_depth) and rgb[7, 10].argmax() == centre_colour
        assert rgb[7, 6].tolist() == [0, 0, 255] and depth[7, 6] < 1
