"""`take_lid_off_saucepan` behind a screen, which hides half of the table from the front camera."""

from armkit.envs.task import TABLE_HEIGHT
from armkit.envs.tasks.take_lid_off_saucepan import TakeLidOffSaucepan


class ScreenedLid(TakeLidOffSaucepan):
    name = "screened_lid"
    bodies = f"""{TakeLidOffSaucepan.bodies}
        <body name="screen" mocap="true" pos="0.75 0.2 {TABLE_HEIGHT + 0.3}">
          <geom class="decor" type="box" size="0.005 0.2 0.3" rgba="0.3 0.3 0.35 1"/>
        </body>"""


TASK = ScreenedLid()
