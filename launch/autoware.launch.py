"""The localizer in the place of ndt_scan_matcher, and the detector in that of lidar_centerpoint."""

from lidar_detection_py.pipelines import topics
from lidar_detection_py.ros import launching

ESTIMATOR = "/localization/pose_estimator"
EKF_POSE = "/localization/pose_twist_fusion_filter/biased_pose_with_covariance"
GNSS_POSE = "/sensing/gnss/pose_with_covariance"
CENTERPOINT = "/perception/object_recognition/detection/centerpoint"
# ndt_scan_matcher's fixed covariance, for which Autoware's EKF is tuned.
NDT_VARIANCES = [0.0225, 0.0225, 0.0225, 0.000625, 0.000625, 0.000625]


def localizer(arguments):
    remappings = {
        topics.PREDICTION: arguments["ekf_pose"],
        topics.GNSS: arguments["gnss_pose"],
        topics.INITIAL_POSE: "~/initialpose",  # the stack's own initializer answers RViz
        topics.POSE_STAMPED: arguments["ndt_pose"],
        topics.POSE: arguments["ndt_pose_with_covariance"],
        topics.ALIGNED_POINTS: f"{ESTIMATOR}/points_aligned",
        topics.EXE_TIME: f"{ESTIMATOR}/exe_time_ms",
        topics.ITERATIONS: f"{ESTIMATOR}/iteration_num",
        topics.PROBABILITY: f"{ESTIMATOR}/transform_probability",
        topics.LIKELIHOOD: f"{ESTIMATOR}/nearest_voxel_transformation_likelihood",
        "~/trigger": arguments["trigger_node_srv"],
        "~/align": arguments["ndt_align_srv"],
    }
    settings = {
        "stands_in_for": "ndt_scan_matcher",
        "tf_mode": "none",
        "start_active": False,
        "map_fixes_only": True,
    }
    if arguments["ndt_params"]:
        settings["autoware_params"] = arguments["ndt_params"]
    else:
        settings["min_variances"] = NDT_VARIANCES
    return launching.localizer(arguments, remappings, **settings)


def detector(arguments):
    return launching.detector(
        arguments,
        {
            topics.AUTOWARE_OBJECTS: arguments["objects"],
            topics.AUTOWARE_TRACKS: arguments["tracked_objects"],
            topics.PROCESSING_TIME: f"{CENTERPOINT}/lidar_centerpoint/debug/processing_time_ms",
        },
        target_frame="base_link",
        autoware_params=arguments["centerpoint_params"],
    )


def nodes(arguments):
    launched = []
    if arguments["map"]:
        launched.append(localizer(arguments))
    if arguments["model"] or launching.is_true(arguments["obstacles"]):
        launched.append(detector(arguments))
    if not launched:
        raise ValueError("give map:= for the localizer, model:= for the detector, or both")
    return launched


def generate_launch_description():
    return launching.describe(
        nodes,
        "imu",
        "one_process",
        map=("", "pointcloud_map.pcd, or the folder of its tiles."),
        model=("", "A lidar_centerpoint model folder."),
        obstacles=("", "Add what the model missed, as UNKNOWN. It also works with no model."),
        ndt_params=("", "ndt_scan_matcher.param.yaml."),
        centerpoint_params=("", "centerpoint_common.param.yaml."),
        device=("cuda", "auto, cuda or cpu."),
        pointcloud=("/sensing/lidar/concatenated/pointcloud", "The cloud, before any thinning."),
        ekf_pose=(EKF_POSE, "The prediction."),
        gnss_pose=(GNSS_POSE, "Seeds the search while the EKF is silent."),
        ndt_pose=(f"{ESTIMATOR}/pose", "The pose."),
        ndt_pose_with_covariance=(f"{ESTIMATOR}/pose_with_covariance", "The pose, for the EKF."),
        trigger_node_srv=(f"{ESTIMATOR}/trigger_node", "Switches the localizer on and off."),
        ndt_align_srv=(f"{ESTIMATOR}/ndt_align_srv", "Searches around a rough pose."),
        objects=(f"{CENTERPOINT}/objects", "The DetectedObjects."),
        tracked_objects=(topics.AUTOWARE_TRACKS, "The TrackedObjects."),
    )
