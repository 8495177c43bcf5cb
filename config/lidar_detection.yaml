# Written by tools/write_settings.py. Copy it, and pass the copy as config:= or --config.
# false turns a stage or a list off. A line that is commented out shows a default that
# a model, Autoware's files or a launch file may replace. Uncommented, it wins.

/**/detector_node:
  ros__parameters:
    ## Where to compute. auto takes the GPU if one is usable. One of auto, cuda, cpu. When to change
    ## it: Use cuda to fail if there is no GPU, or cpu to leave the GPU to others.
    # device: auto
    ## The index of the GPU to use, among the visible ones. When to change it: The machine has
    ## several GPUs.
    gpu: 0
    ## The node reports an error after this many seconds without input or results. It warns after a
    ## quarter of that. When to change it: Raise it for a lidar slower than about 2 Hz. Lower it to
    ## notice faults sooner.
    input_timeout: 2.0
    ## Whether to correct for the lidar's motion during a sweep, using the cloud's point times. When
    ## to change it: Turn it off if the clouds are deskewed already but still have point times.
    deskew: true
    ## The training framework, which fixes the order of a box's sizes and the sense of its angle.
    ## One of autoware, centerpoint, mmdet3d, openpcdet. When to change it: Boxes have the right
    ## centres, but lie across cars or turn the wrong way.
    # convention: autoware
    ## The class of each heatmap channel, in order over all tasks. When to change it: Leave it to
    ## the model's folder. With tensors as input, match your network.
    # class_names: [CAR, TRUCK, BUS, BICYCLE, PEDESTRIAN]
    ## The number of classes in each task of the head. If false, the tensors tell it. When to change
    ## it: Leave it to the model's folder. With tensors as input, match your network.
    # task_sizes: false
    ## The space that the model covers: lowest x, y, z, then highest x, y, z, in metres. When to
    ## change it: Leave it to the model's folder. With tensors as input, match your network.
    # point_cloud_range: [-76.8, -76.8, -4.0, 76.8, 76.8, 6.0]
    ## The size of a pillar in x, y and z, in metres. When to change it: Leave it to the model's
    ## folder. With tensors as input, match your network.
    # voxel_size: [0.32, 0.32, 10.0]
    ## The number of pillars along the side of one heatmap cell. When to change it: Leave it to the
    ## model's folder. With tensors as input, match your network.
    # downsample_factor: 1
    ## Objects with a lower score are dropped. Give one number, one per class, or for each class one
    ## per distance bin. Can be changed while the node runs. When to change it: Raise it if there
    ## are false objects. Lower it if real ones are missed.
    # score_threshold: 0.35
    ## The upper limits of the distance bins, in metres and in rising order. Objects beyond the last
    ## are dropped. Can be changed while the node runs. When to change it: Far objects need a lower
    ## score threshold than near ones.
    # distance_bins: false
    ## Objects whose predicted (sine, cosine) vector is shorter are dropped, since their heading is
    ## uncertain. Give one number, or one per class. Can be changed while the node runs. When to
    ## change it: Lower it if objects with no clear front are missed.
    # yaw_norm_thresholds: [0.3, 0.3, 0.3, 0.3, 0.0]
    ## Of two objects whose centres are closer than this, in metres, the lower-scoring one is
    ## dropped. Give one number, or one per task. Can be changed while the node runs. When to change
    ## it: Lower it if people in a crowd merge. Raise it if objects come twice.
    # circle_nms_distance: 0.5
    ## Of two objects whose bird's-eye IoU is above this, the lower-scoring one is dropped. Give one
    ## number, or one per task. Can be changed while the node runs. When to change it: Raise it if
    ## close neighbours are missed. Lower it if boxes overlap.
    # iou_nms_threshold: 0.1
    ## Which objects can suppress each other: those of one task, or of one class. With class, NMS
    ## settings are per class. autoware is like task, but IoU NMS never compares a pedestrian with
    ## another class. One of autoware, task, class. When to change it: Leave it to the model's
    ## folder. With tensors as input, match your network.
    # nms_groups: autoware
    ## Decode only this many of each task's best (class, cell) pairs. If false, each cell's best
    ## class is decoded. When to change it: Leave it to the model's folder. With tensors as input,
    ## match your network.
    # top_k: false
    ## Objects whose centre is outside this box are dropped: lowest x, y, z, then highest x, y, z,
    ## in metres. When to change it: You want objects only from a part of the model's range.
    # centre_range: false
    ## For a head that predicts IoU: the exponent r in score^(1 - r) * iou^r, which replaces the
    ## score. Give one number, or one per class. When to change it: Leave it to the model's folder.
    ## With tensors as input, match your network.
    # iou_rectifier: false
    ## Objects with a lower score after iou_rectifier are dropped. Give one number, or one per
    ## class. When to change it: Leave it to the model's folder. With tensors as input, match your
    ## network.
    # rectified_score_threshold: 0.0
    ## The most objects that enter NMS. Give one number, or one per task. When to change it: Leave
    ## it to the model's folder. With tensors as input, match your network.
    # nms_pre_max: false
    ## The most objects that NMS keeps. Give one number, or one per task. When to change it: Leave
    ## it to the model's folder. With tensors as input, match your network.
    # nms_post_max: false
    ## The most objects in a frame. Those with the highest scores are kept. Can be changed while the
    ## node runs. When to change it: The diagnostics say that it dropped objects.
    # max_objects: 2000
    ## The path of Autoware's detection_class_remapper.param.yaml, which changes an object's class
    ## by its area. When to change it: You want Autoware's relabelling, as of a very large car to a
    ## truck.
    # class_remapper: ''
    ## Whether the model was trained to predict velocity. If so, the tracker uses it, and Autoware's
    ## objects carry it. When to change it: Leave it to the model's folder. With tensors as input,
    ## match your network.
    # has_twist: false
    ## Points in this box are dropped: lowest x, y, z, then highest x, y, z, in the base frame. When
    ## to change it: The lidar sees parts of its own robot.
    # body_box: false
    ## The encoder's input features for each point: a list of names, or the size of one of
    ## Autoware's sets (9, 10, or 11 with intensity). When to change it: Leave it to the model's
    ## folder. With tensors as input, match your network.
    # point_features: 9
    ## The factor from the lidar's intensity to the range that the model was trained on. When to
    ## change it: The node warns about the intensity. For a model trained on 0 to 1 and a lidar that
    ## gives 0 to 255, use 0.0039.
    # intensity_scale: 1.0
    ## The usual highest intensity in the training data, such as 1 or 255. It serves only to warn of
    ## a wrong intensity_scale. When to change it: Leave it to the model's folder. With tensors as
    ## input, match your network.
    # trained_intensity: false
    ## The features to which tanh is applied, after any scaling. One of intensity, elongation. When
    ## to change it: Leave it to the model's folder. With tensors as input, match your network.
    # tanh_features: false
    ## The most points in a pillar. It is read from an ONNX encoder. When to change it: Leave it to
    ## the model's folder. With tensors as input, match your network.
    # points_per_pillar: 32
    ## Which points a full pillar keeps: an even sample, or the first ones. One of even, first. When
    ## to change it: Leave it to the model's folder. With tensors as input, match your network.
    # pillar_sampling: even
    ## The most pillars in a frame. If there are more, those with the largest x are kept. When to
    ## change it: The diagnostics say that it dropped pillars.
    # max_pillars: 40000
    ## The number of earlier clouds that are merged into each new one. When to change it: Leave it
    ## to the model's folder. With tensors as input, match your network.
    # past_sweeps: 1
    ## The fixed frame in which past sweeps are merged. Objects are also tracked in it if TF has no
    ## odometry frame. When to change it: Your fixed frame has another name, or there is no
    ## localizer: then use odom.
    # world_frame: map
    ## Points closer to the sensor are dropped, in metres. Unless it is 0, so is an object that the
    ## sensor is mounted on. When to change it: Raise it if the lidar sees its own vehicle. Lower it
    ## on a small robot.
    # min_range: 1.0
    ## Each cloud is moved so that its fitted ground plane is at z = 0 before the network sees it.
    ## Objects are still given in the target frame. When to change it: Set it for a model that was
    ## trained with the ground at z = 0, as the starter was.
    # level_ground: false
    ## The most points in a frame, past sweeps included. When to change it: Your clouds are refused
    ## as too large.
    # cloud_capacity: 2000000
    ## The precision of the head network on a GPU. fp16 is faster, and rounds its products. One of
    ## fp32, fp16. When to change it: Use fp16 if the detector is too slow, and fp32 to match the
    ## CPU's results.
    # precision: fp32
    ## Anything lower than this counts as ground, in metres. When to change it: Lower it to 0.1 on a
    ## smooth floor. Raise it in long grass.
    obstacle_min_height: 0.25
    ## What hangs this many metres above the ground is no obstacle. When to change it: Set it a
    ## little above the height of your robot, if that is taller.
    obstacle_clearance: 2.0
    ## Points closer to the sensor are no obstacle, in metres. When to change it: Raise it, or set
    ## body_box, if the lidar sees its own vehicle.
    obstacle_min_range: 0.3
    ## The model that detects objects in clouds: a folder, hf://owner/name to download, or starter.
    ## When to change it: Set it to get classes. Without it, the node finds obstacles or decodes
    ## tensors.
    # model: ''
    ## Whether to find obstacles by removing the ground and clustering. With a model, it adds what
    ## the network missed. Their class is UNKNOWN. When to change it: Launch files and replay turn
    ## it on if they have neither a model nor tensors.
    obstacles: false
    ## Parameter files of Autoware's lidar_centerpoint. They override the model's own settings. When
    ## to change it: You replace Autoware's detector and want to keep its tuning.
    # autoware_params: ''
    ## Clouds are moved into this frame before detection, and objects are published in it. If empty,
    ## it is the cloud's frame. When to change it: The lidar is tilted, or at another height than in
    ## the training data.
    # target_frame: ''
    ## The frame in which body_box is given. For obstacles and level_ground, it also tells which way
    ## is up. When to change it: Your robot's frame has another name.
    # base_frame: base_link
    ## Whether a lidar with no mounting on TF is upright or upside_down, for obstacles and
    ## level_ground. With auto, its scans decide. One of auto, upright, upside_down. When to change
    ## it: The lidar hangs upside down, or the node warns that it may.
    way_up: auto
    ## Whether to track the objects and publish their ids and velocities. When to change it: Turn it
    ## off if another node does the tracking.
    track_objects: true
    ## The fixed frame in which objects are tracked. If empty, it is odom if TF has that, and
    ## otherwise world_frame. When to change it: Your planner needs the tracks in a particular
    ## frame.
    tracking_frame: ''
    ## For static_points, boxes are enlarged by this many metres sideways and upwards. Can be
    ## changed while the node runs. When to change it: Raise it if the edges of objects remain in
    ## static_points.
    # static_margin: 0.0

/**/localizer_node:
  ros__parameters:
    ## Where to compute. auto takes the GPU if one is usable. One of auto, cuda, cpu. When to change
    ## it: Use cuda to fail if there is no GPU, or cpu to leave the GPU to others.
    # device: auto
    ## The index of the GPU to use, among the visible ones. When to change it: The machine has
    ## several GPUs.
    gpu: 0
    ## The node reports an error after this many seconds without input or results. It warns after a
    ## quarter of that. When to change it: Raise it for a lidar slower than about 2 Hz. Lower it to
    ## notice faults sooner.
    input_timeout: 2.0
    ## Whether to correct for the lidar's motion during a sweep, using the cloud's point times. When
    ## to change it: Turn it off if the clouds are deskewed already but still have point times.
    deskew: true
    ## The edge of the smallest NDT voxel, in metres. When to change it: Raise it if the map's
    ## points are over 0.4 m apart. Lower it for tight rooms.
    # resolution: 1.0
    ## Alignment has converged when a step is shorter than this, in metres. When to change it:
    ## Rarely. A higher value saves a few iterations, and costs accuracy.
    # epsilon: 0.002
    ## The most iterations of one alignment, over all voxel sizes. When to change it: Rarely. Raise
    ## it if alignments from poor guesses do not converge.
    # max_iterations: 150
    ## A scan is thinned to at most this many points before alignment. When to change it: Lower it
    ## if the localizer is too slow. Raise it if few points lie on walls.
    max_points: 4096
    ## The fraction of a scan's non-ground points that must lie on the map for a pose to be
    ## accepted. When to change it: Lower it if the site has changed much since mapping. Wrong poses
    ## then become more likely.
    min_score: 0.4
    ## Points closer to the sensor are dropped, in metres. When to change it: Raise it if the lidar
    ## sees its own vehicle. Lower it in narrow spaces.
    # min_range: 1.0
    ## Points farther from the sensor are dropped, in metres. When to change it: Raise it on open
    ## ground, where the only structures are far away.
    # max_range: 100.0
    ## Points in this box are dropped: lowest x, y, z, then highest x, y, z, in the base frame. When
    ## to change it: The lidar sees parts of the robot beyond min_range.
    # body_box: false
    ## The number of recent scans that are merged and aligned together. When to change it: Raise it
    ## for a sparse or non-repeating lidar, such as a Livox.
    accumulate_scans: 1
    ## The vehicle's top speed, in m/s. It limits the search after a gap in the scans. When to
    ## change it: Lower it for a slow robot, so that fewer similar places are in reach.
    # max_speed: 40.0
    ## A lost vehicle is searched for up to this far from its predicted position, in metres. When to
    ## change it: Raise it if the vehicle may travel farther while it is lost.
    search_radius: 100.0
    ## Off the map, the vehicle counts as lost once the standard deviation of its position exceeds
    ## this, in metres. When to change it: Lower it to the largest error that your planner
    ## tolerates.
    max_drift: 5.0
    ## The tiles of a tiled map are loaded within this distance of the vehicle, in metres. When to
    ## change it: Keep it above max_range. Lower both if memory is short.
    # map_radius: 150.0
    ## The map: a point file, such as a .pcd or .laz, or a folder of Autoware's tiles. When to
    ## change it: Always set it.
    # map: ''
    ## A rough pose at the start: x, y, yaw; or x, y, z, roll, pitch, yaw; or x, y, z, qx, qy, qz,
    ## qw. If false, the whole map is searched. When to change it: The map is very large, or has
    ## places that look alike.
    initial_pose: false
    ## A file in which the last good pose is saved. That pose is tried first at the next start. When
    ## to change it: The robot usually starts where it was switched off.
    pose_file: ''
    ## The name of the map's frame. When to change it: Your TF tree uses another name.
    # map_frame: map
    ## The name of the odometry's frame. When to change it: Your TF tree uses another name.
    odom_frame: odom
    ## The frame whose pose is published. When to change it: Your robot's frame has another name,
    ## such as base_footprint.
    # base_frame: base_link
    ## The transform to broadcast: map to odom, map to base, or none. One of map_odom, map_base,
    ## none. When to change it: Use map_base if there is no odometry, and none if a filter
    ## broadcasts the pose.
    # tf_mode: map_odom
    ## The map to odom transform stays valid for this many seconds after the next scan is due. When
    ## to change it: Raise it if other nodes' TF lookups fail with extrapolation errors.
    transform_tolerance: 1.0
    ## Whether to broadcast only x, y and yaw, as AMCL does. When to change it: 2D costmaps use the
    ## transform. nav2.launch.py turns it on.
    # planar_tf: false
    ## The node whose services and diagnostics this one also offers. One of none, amcl,
    ## ndt_scan_matcher. When to change it: Leave it to nav2.launch.py and autoware.launch.py.
    # stands_in_for: none
    ## Lower limits for the six variances of the published pose. When to change it: Your filter
    ## trusts the pose too much.
    # min_variances: false
    ## Whether to publish only poses that come from the map, and none while coasting. When to change
    ## it: The pose feeds a filter that does its own dead reckoning.
    # map_fixes_only: false
    ## Whether to localize from the start. If false, the node waits for ~/trigger. When to change
    ## it: Another node decides when localization begins.
    # start_active: true
    ## The parameter file of Autoware's ndt_scan_matcher. When to change it: You replace Autoware's
    ## localizer and want to keep its settings.
    # autoware_params: ''
