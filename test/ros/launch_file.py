"""What `ros2 launch [PACKAGE] FILE name:=value ...` does, for a ROS without that verb."""

import sys
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription, LaunchService
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import AnyLaunchDescriptionSource

if __name__ == "__main__":
    given = [word for word in sys.argv[1:] if ":=" in word]
    *package, file = (word for word in sys.argv[1:] if ":=" not in word)
    path = Path(get_package_share_directory(*package), "launch", file) if package else file
    arguments = [tuple(argument.split(":=", 1)) for argument in given]
    included = IncludeLaunchDescription(
        AnyLaunchDescriptionSource(str(path)), launch_arguments=arguments
    )
    service = LaunchService()
    service.include_launch_description(LaunchDescription([included]))
    sys.exit(service.run())
