# Written by tools/write_settings.py. Copy it, and pass the copy as config:= or --config.
# false turns a stage or a list off. A line that is commented out shows a default that
# a model, Autoware's files or a launch file may replace. Uncommented, it wins.

/**/detector_node:
  ros__parameters:
    ## Where the kernels run. One of auto, cuda, cpu.
    # device: auto
    ## Which of the visible GPUs to use.
    gpu: 0
    ## Seconds without input or results that are an error. A quarter of it is late.
    input_timeout: 2.0
    ## The framework whose order of sizes and angle the head follows. One of autoware, centerpoint,
    ## mmdet3d, openpcdet.
    # convention: autoware
    ## The heatmap's channels, task after task.
    # class_names: [CAR, TRUCK, BUS, BICYCLE, PEDESTRIAN]
    ## How many of the classes each task has. Off: as the head has them.
    # task_sizes: false
    ## The model's lowest x, y, z and highest x, y, z, in metres.
    # point_cloud_range: [-76.8, -76.8, -4.0, 76.8, 76.8, 6.0]
    ## The model's pillar size in x, y and z, in metres.
    # voxel_size: [0.32, 0.32, 10.0]
    ## Pillars along the side of one head cell.
    # downsample_factor: 1
    ## The lowest score kept: one number, one per class, or for each class one per distance bin. Can
    ## be changed while the node runs.
    # score_threshold: 0.35
    ## Rising upper limits of the distance bins, in metres. Objects past the last are dropped. Can
    ## be changed while the node runs.
    # distance_bins: false
    ## The shortest (sine, cosine) vector kept: one number, or one per class. Can be changed while
    ## the node runs.
    # yaw_norm_thresholds: [0.3, 0.3, 0.3, 0.3, 0.0]
    ## An object removes weaker ones nearer than this, in metres: one number, or one per task. Can
    ## be changed while the node runs.
    # circle_nms_distance: 0.5
    ## Then it removes those with a higher IoU: one number, or one per task. Can be changed while
    ## the node runs.
    # iou_nms_threshold: 0.1
    ## Objects compete within their task, or within their class, which makes the NMS settings per
    ## class. In Autoware it is the task, but IoU NMS keeps pedestrians apart. One of autoware,
    ## task, class.
    # nms_groups: autoware
    ## Only so many of a task's best (class, cell) pairs are decoded. Off: each cell's best class.
    # top_k: false
    ## The lowest x, y, z and highest x, y, z of an object's centre, in metres.
    # centre_range: false
    ## With an iou head, a score becomes score^(1 - this) * iou^this: one number, or one per class.
    # iou_rectifier: false
    ## The lowest score kept after that: one number, or one per class.
    # rectified_score_threshold: 0.0
    ## The most objects that enter NMS: one number, or one per task.
    # nms_pre_max: false
    ## The most objects that leave it: one number, or one per task.
    # nms_post_max: false
    ## The most objects in a frame. The best are kept. Can be changed while the node runs.
    # max_objects: 2000
    ## Autoware's detection_class_remapper.param.yaml, to relabel objects by their area.
    # class_remapper: ''
    ## The model was trained for velocity, so Autoware's objects carry it as their twist.
    # has_twist: false
    ## The encoder's features for each point, by name and in order, or the number in one of
    ## Autoware's sets: 9, 10, or 11 with intensity.
    # point_features: 9
    ## Multiplies the lidar's intensity, to give what the model was trained on.
    # intensity_scale: 1.0
    ## The usual top of the training data's intensity, such as 1 or 255.
    # trained_intensity: false
    ## The features that then pass through tanh. One of intensity, elongation.
    # tanh_features: false
    ## The most points in a pillar. An ONNX encoder tells it.
    # points_per_pillar: 32
    ## A full pillar keeps an even sample of its points, or the first ones. One of even, first.
    # pillar_sampling: even
    ## The most pillars. Those with the largest x are kept.
    # max_pillars: 40000
    ## Earlier clouds that join each new one.
    # past_sweeps: 1
    ## The fixed frame through which a node joins past sweeps.
    # world_frame: map
    ## Points nearer to the sensor are dropped, in metres. Unless it is 0, so is any object that
    ## carries the sensor.
    # min_range: 1.0
    ## The robot's lowest x, y, z and highest x, y, z in its base frame. Points in it go.
    # body_box: false
    ## The most points of all sweeps together.
    # cloud_capacity: 2000000
    ## With fp16, a GPU may round the head's products, and runs it faster. One of fp32, fp16.
    # precision: fp32
    ## To detect from clouds: a model folder, hf://owner/name to download, or starter.
    # model: ''
    ## Parameter files of Autoware's lidar_centerpoint. They win over the model's own.
    # autoware_params: ''
    ## The frame that the model was trained in. Empty: the cloud's.
    # target_frame: ''
    ## The frame of body_box.
    # base_frame: base_link
    ## Give the objects ids and velocities, and publish tracks.
    track_objects: true
    ## The fixed frame to track in. Empty: odom if TF has it, or else world_frame.
    tracking_frame: ''
    ## Boxes grow by this many metres sideways and up, for static_points. Can be changed while the
    ## node runs.
    # static_margin: 0.0

/**/localizer_node:
  ros__parameters:
    ## Where the kernels run. One of auto, cuda, cpu.
    # device: auto
    ## Which of the visible GPUs to use.
    gpu: 0
    ## Seconds without input or results that are an error. A quarter of it is late.
    input_timeout: 2.0
    ## The finest voxel's edge, in metres. Raise it for a sparse map, lower it for tight rooms.
    # resolution: 1.0
    ## Alignment has converged when a step is shorter than this, in metres.
    # epsilon: 0.002
    ## The most steps of one alignment, over all voxel sizes.
    # max_iterations: 150
    ## The most points of a scan that are aligned.
    max_points: 4096
    ## The share of a scan's structure that must lie on the map for a pose to be trusted.
    min_score: 0.4
    ## Nearer points are dropped, in metres.
    # min_range: 1.0
    ## Farther points are dropped.
    # max_range: 100.0
    ## The robot's lowest x, y, z and highest x, y, z in its base frame. Points in it go.
    # body_box: false
    ## How many of the latest scans are aligned together. Raise it for a sparse sensor.
    accumulate_scans: 1
    ## The vehicle's top speed in m/s, which bounds the search after a gap.
    # max_speed: 40.0
    ## How far from its prediction a lost vehicle is looked for, in metres.
    search_radius: 100.0
    ## Off the map, the vehicle is lost once its position's standard deviation passes this.
    max_drift: 5.0
    ## The tiles of a tiled map are loaded this far around the vehicle.
    # map_radius: 150.0
    ## A point file, such as a .pcd or .laz, or a folder of Autoware's tiles.
    # map: ''
    ## x, y, yaw; or x, y, z, roll, pitch, yaw; or x, y, z, qx, qy, qz, qw. Off: search the map.
    initial_pose: false
    ## Where the last good pose is saved, to be tried first next time.
    pose_file: ''
    ## The map's frame.
    # map_frame: map
    ## The odometry's frame.
    odom_frame: odom
    ## The frame whose pose is published.
    # base_frame: base_link
    ## Which transform to broadcast. One of map_odom, map_base, none.
    # tf_mode: map_odom
    ## Seconds for which map_odom's transform stays valid once the next scan is due.
    transform_tolerance: 1.0
    ## Broadcast only x, y and the heading, as AMCL does, for 2D costmaps.
    # planar_tf: false
    ## The node whose services and diagnostics a stack expects. Its launch file sets this. One of
    ## none, amcl, ndt_scan_matcher.
    # stands_in_for: none
    ## Use per-point times. Turn it off if the cloud is deskewed already.
    deskew: true
    ## Six floors for the published covariance's diagonal, if a filter needs them.
    # min_variances: false
    ## Send no pose while off the map, for a filter that does its own dead reckoning.
    # map_fixes_only: false
    ## Localize from the start, without waiting for ~/trigger.
    # start_active: true
    ## The parameter file of Autoware's ndt_scan_matcher.
    # autoware_params: ''
