"""The localizer in the place of ndt_scan_matcher, and the detector in that of lidar_centerpoint."""

from lidar_detection_py.ros import launching

ESTIMATOR = "/localization/pose_estimator"
OBJECTS = "/perception/object_recognition/detection/centerpoint/objects"


def nodes(arguments):
    launched = []
    if not (arguments["map"] or arguments["model"]):
        raise ValueError("give map:= for the localizer, model:= for the detector, or both")
    if arguments["map"]:
        topics = {
            "~/input/prediction": arguments["ekf_pose"],
            "~/input/gnss": arguments["gnss_pose"],
            "~/output/pose_stamped": arguments["ndt_pose"],
            "~/output/pose": arguments["ndt_pose_with_covariance"],
            "~/output/aligned_points": f"{ESTIMATOR}/points_aligned",
            "~/trigger": arguments["trigger_node_srv"],
            "~/align": arguments["ndt_align_srv"],
            "/initialpose": "~/initialpose",  # the stack's own initializer answers RViz
        }
        settings = {
            "tf_mode": "none",
            "start_active": False,
            "autoware_params": arguments["ndt_params"],
        }
        if not arguments["ndt_params"]:  # what the EKF is tuned for
            settings["min_variances"] = [0.0225] * 3 + [0.000625] * 3
        launched.append(launching.localizer(arguments, topics, **settings))
    if arguments["model"]:
        topics = {"~/output/autoware_objects": arguments["objects"]}
        settings = {"target_frame": "base_link", "autoware_params": arguments["centerpoint_params"]}
        launched.append(launching.detector(arguments, topics, **settings))
    return launched


def generate_launch_description():
    return launching.describe(
        nodes,
        "imu",
        map=("", "pointcloud_map.pcd, or the folder of its tiles."),
        model=("", "A lidar_centerpoint model folder."),
        ndt_params=("", "ndt_scan_matcher.param.yaml."),
        centerpoint_params=("", "centerpoint_common.param.yaml."),
        device=("cuda", "auto, cuda or cpu."),
        pointcloud=("/sensing/lidar/concatenated/pointcloud", "The cloud, before any thinning."),
        ekf_pose=(
            "/localization/pose_twist_fusion_filter/biased_pose_with_covariance",
            "The prediction.",
        ),
        gnss_pose=(
            "/sensing/gnss/pose_with_covariance",
            "Seeds the search while the EKF is silent.",
        ),
        ndt_pose=(f"{ESTIMATOR}/pose", "The pose."),
        ndt_pose_with_covariance=(f"{ESTIMATOR}/pose_with_covariance", "The pose, for the EKF."),
        trigger_node_srv=(f"{ESTIMATOR}/trigger_node", "Switches the localizer on and off."),
        ndt_align_srv=(f"{ESTIMATOR}/ndt_align_srv", "Searches around a rough pose."),
        objects=(OBJECTS, "The DetectedObjects."),
    )
