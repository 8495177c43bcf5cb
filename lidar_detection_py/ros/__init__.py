"""The nodes: they convert, call and publish. Only this folder imports ROS."""
