// Scans a batch of views, and turns the scans into the encoder's input and the head's targets.
// render.py puts the constants and structs of layout.py, and the model's grid, before this file.

struct __align__(16) Part { Part_FIELDS };
struct __align__(16) Thing { Thing_FIELDS };
struct View { View_FIELDS };

constexpr int CELLS = CROP * CROP;
constexpr int HEAD_SIDE = CROP / STRIDE;
constexpr int GROUND = -1;
constexpr float FLAT_TOP = 0.71f;  // of a score's peak, in cells: half of a cell's diagonal
constexpr float ALWAYS_ENOUGH = 60;  // points on a person, however near
constexpr float BLOOM = 1.8f;  // a reflector returns from a beam that is so much wider
constexpr float BEHIND_GLASS = 0.5f;  // of the echo is left after a pane

struct Vector { float x, y, z; };

__device__ float dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

__device__ Vector times(Vector a, Vector b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }

__device__ Vector along(Vector origin, Vector direction, float range) {
  return {origin.x + direction.x * range, origin.y + direction.y * range,
          origin.z + direction.z * range};
}

__device__ unsigned scramble(unsigned value) {
  value = (value ^ (value >> 16)) * 0x7feb352du;
  value = (value ^ (value >> 15)) * 0x846ca68bu;
  return value ^ (value >> 16);
}

struct Random {
  unsigned state;
  __device__ float uniform() {
    state += 0x9e3779b9u;
    return ((scramble(state) >> 9) + 0.5f) / (1 << 23);
  }
  __device__ float normal() { return sqrtf(-2 * logf(uniform())) * cosf(6.2831853f * uniform()); }
};

// Where a ray is inside a solid, and the normal where it enters.
struct Span {
  float enter, leave;
  Vector normal;
};

// Keeps the part of a span that lies between -1 and 1 along an axis.
__device__ void clip(Span& span, float origin, float direction, Vector axis) {
  float step = 1 / (fabsf(direction) < 1e-9f ? 1e-9f : direction);
  float middle = -origin * step;
  if (middle - fabsf(step) > span.enter) {
    span.enter = middle - fabsf(step);
    span.normal = axis;
  }
  span.leave = fminf(span.leave, middle + fabsf(step));
}

__device__ Span through_unit(int kind, Vector origin, Vector direction) {
  const Span miss = {1, 0, {0, 0, 1}};
  Span span = {-1e9f, 1e9f, {0, 0, 1}};
  if (kind == TRIANGLE) {
    float range = -origin.z / direction.z;
    Vector point = along(origin, direction, range);
    bool is_inside = point.x >= 0 && point.y >= 0 && point.x + point.y <= 1;
    return is_inside ? Span{range, 1e9f, {0, 0, 1}} : miss;
  }
  if (kind != SPHERE) clip(span, origin.z, direction.z, {0, 0, 1});
  if (kind == BOX) {
    clip(span, origin.x, direction.x, {1, 0, 0});
    clip(span, origin.y, direction.y, {0, 1, 0});
    return span;
  }
  if (kind == CYLINDER) origin.z = direction.z = 0;
  // From the ray's nearest point to the centre, which keeps a far, thin rod precise.
  float squared_speed = dot(direction, direction);
  float middle = -dot(origin, direction) / squared_speed;
  Vector nearest = along(origin, direction, middle);
  float inside = 1 - dot(nearest, nearest);
  if (!(inside > 0)) return miss;
  float half = sqrtf(inside / squared_speed);
  if (middle - half > span.enter) {
    span.enter = middle - half;
    span.normal = along(nearest, direction, -half);
  }
  span.leave = fminf(span.leave, middle + half);
  return span;
}

__device__ Vector to_unit(const Part& part, Vector v, float shift) {
  const auto& T = part.to_unit;
  return {T[0][0] * v.x + T[0][1] * v.y + T[0][2] * v.z + T[0][3] * shift,
          T[1][0] * v.x + T[1][1] * v.y + T[1][2] * v.z + T[1][3] * shift,
          T[2][0] * v.x + T[2][1] * v.y + T[2][2] * v.z + T[2][3] * shift};
}

// Returns by how much to shrink each axis of a solid's unit frame, so that the solid grows by a
// margin. A beam returns from whatever any of it touches, so thin things look thicker.
__device__ Vector shrinking(const Part& part, float margin) {
  float factors[3];
  for (int axis = 0; axis < 3; axis++) {
    Vector row = {part.to_unit[axis][0], part.to_unit[axis][1], part.to_unit[axis][2]};
    factors[axis] = 1 / (1 + margin * sqrtf(dot(row, row)));
  }
  return {factors[0], factors[1], factors[2]};
}

__device__ float cosine_of_incidence(const Part& part, Vector unit_normal, Vector direction) {
  const auto& T = part.to_unit;
  Vector n = unit_normal;
  Vector normal = {T[0][0] * n.x + T[1][0] * n.y + T[2][0] * n.z,
                   T[0][1] * n.x + T[1][1] * n.y + T[2][1] * n.z,
                   T[0][2] * n.x + T[1][2] * n.y + T[2][2] * n.z};
  return fabsf(dot(normal, direction)) / sqrtf(dot(normal, normal) * dot(direction, direction));
}

struct Hit {
  float range;
  float echo;  // relative to a white wall that faces the lidar
  float pane;  // the range of the nearest thing that the ray has passed through
  int thing;
  bool is_at_edge;
};

// Brings the hit nearer if the ray meets one of a thing's parts first.
__device__ void meet(const Thing& thing, int index, const Part* parts, Vector origin, Vector ray,
                     float travel, float beam_radius, Random& random, Hit& hit) {
  float cosine = cosf(thing.yaw), sine = sinf(thing.yaw);
  Vector from = {origin.x - thing.centre[0], origin.y - thing.centre[1],
                 origin.z - thing.centre[2]};
  from = {cosine * from.x + sine * from.y + travel, cosine * from.y - sine * from.x, from.z};
  ray = {cosine * ray.x + sine * ray.y, cosine * ray.y - sine * ray.x, ray.z};
  float margin = BLOOM * beam_radius;
  Vector to_bounds = {1 / (thing.size[0] / 2 + margin), 1 / (thing.size[1] / 2 + margin),
                      1 / (thing.size[2] / 2 + margin)};
  Span bounds = through_unit(BOX, times(from, to_bounds), times(ray, to_bounds));
  if (fmaxf(bounds.enter, 0) > fminf(bounds.leave, hit.range)) return;

  from = {from.x / thing.scale[0], from.y / thing.scale[1], from.z / thing.scale[2]};
  ray = {ray.x / thing.scale[0], ray.y / thing.scale[1], ray.z / thing.scale[2]};
  for (int i = 0; i < thing.parts; i++) {
    const Part& part = parts[thing.first_part + i];
    int kind = part.kind;
    Vector shrink = {1, 1, 1};
    if (kind != TRIANGLE && part.depth < 0.02f)  // which leaves out foliage
      shrink = shrinking(part, part.reflectivity > 1 ? margin : beam_radius);
    Span span = through_unit(kind, times(to_unit(part, from, 1), shrink),
                             times(to_unit(part, ray, 0), shrink));
    float end = fminf(span.leave, hit.range);
    if (!(span.enter > 0 && span.enter < end)) continue;
    if (random.uniform() > part.opacity) {
      hit.pane = fminf(hit.pane, span.enter);
      continue;
    }
    float range = span.enter - part.depth * logf(random.uniform());
    if (range > end) continue;
    float incidence = fmaxf(cosine_of_incidence(part, span.normal, ray), 1e-3f);
    hit.range = range;
    hit.echo = part.reflectivity * (part.painted ? thing.paint : 1) * powf(incidence, part.gloss);
    hit.echo *= fmaxf(shrink.x, shrink.y);  // a thin rod stops only some of the beam
    hit.thing = index;
    hit.is_at_edge = incidence < 0.4f && (kind == SPHERE || kind == CYLINDER);
  }
}

__device__ Vector ray_at(const View& view, float azimuth, float elevation) {
  Vector ray = {cosf(elevation) * cosf(azimuth), cosf(elevation) * sinf(azimuth), sinf(elevation)};
  const auto& R = view.rotation;
  return {dot({R[0][0], R[0][1], R[0][2]}, ray), dot({R[1][0], R[1][1], R[1][2]}, ray),
          dot({R[2][0], R[2][1], R[2][2]}, ray)};
}

// Streets are scanned flat, and then each point is raised by this.
__device__ float ground_height(const View& view, float x, float y) {
  float height = view.ground_plane[0] * x + view.ground_plane[1] * y + view.ground_plane[2];
  for (const auto& wave : view.waves)
    height += wave[3] * (sinf(wave[0] * x + wave[1] * y + wave[2]) - sinf(wave[2]));
  return height;
}

// Returns whether a point is the first in its voxel. `voxels` is a hash table that may forget.
__device__ bool is_first_in_voxel(const View& view, Vector point, unsigned* voxels) {
  unsigned key = scramble(view.seed + int(floorf(point.x / view.voxel)));
  key = scramble(key + int(floorf(point.y / view.voxel)));
  key = scramble(key + int(floorf(point.z / view.voxel + 0.37f)));
  return atomicExch(&voxels[key % MAX_RAYS], key) != key;
}

// A thread for each ray. Leaves up to SLOTS points in each cell, and counts those on each thing.
extern "C" __global__ void scan(const View* views, const Thing* all_things, const Part* parts,
                                unsigned* voxels, float* points, int* counts, int* members,
                                int* hits) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  int sample = thread / MAX_RAYS;
  const View& view = views[sample];
  const Thing* things = all_things + sample * MAX_THINGS;
  int beam = thread % MAX_RAYS / view.columns;
  int column = thread % MAX_RAYS % view.columns;
  if (beam >= view.beams) return;

  Random random = {scramble(view.seed + thread)};
  Random of_beam = {scramble(~view.seed + beam)};
  float azimuth =
      view.first_azimuth + view.azimuth_step * (column + view.stagger * of_beam.uniform());
  float elevation = view.elevations[beam] + view.scatter * (random.uniform() - 0.5f) +
                    view.wobble * sinf(view.wobble_rate * azimuth + 7 * of_beam.uniform());
  Vector origin = {view.origin[0], view.origin[1], view.origin[2]};
  bool is_second_lidar = view.is_stacked && beam % 2;
  if (is_second_lidar) origin.z -= 0.12f;
  Vector ray = ray_at(view, azimuth, elevation);
  float divergence = view.divergence * (0.4f + 1.2f * random.uniform());

  // Only a hit in the view's square counts. The ground's bends may bring one down from above it.
  float half = CROP * PILLAR / 2;
  Vector to_square = {1 / half, 1 / half, 1 / (HIGHEST + 1)};
  Vector from = {origin.x - view.corner[0] - half, origin.y - view.corner[1] - half, origin.z};
  Span square = through_unit(BOX, times(from, to_square), times(ray, to_square));
  if (fmaxf(square.enter, 0) > square.leave) return;

  Hit hit = {square.leave, 0, square.leave, GROUND, false};
  if (origin.z + square.leave * ray.z < 0) {
    hit.range = -origin.z / ray.z;
    hit.echo = view.ground_reflectivity * powf(-ray.z, 0.3f);
  }
  float level = sqrtf(ray.x * ray.x + ray.y * ray.y);
  for (int i = 0; i < view.things && hit.range > square.enter; i++) {
    const Thing& thing = things[i];
    float x = thing.centre[0] - origin.x, y = thing.centre[1] - origin.y;
    if (fabsf(x * ray.y - y * ray.x) > (thing.radius + 0.15f) * level) continue;
    float distance = sqrtf(x * x + y * y);
    if (distance - thing.radius > hit.range * level) break;  // things come nearest first
    float travel = view.is_stacked ? thing.travel * (is_second_lidar - 0.5f) : 0;
    // Large things, such as a pavement, would gain nothing but a wrong height.
    float beam_radius = thing.radius < 8 ? divergence * distance : 0;
    meet(thing, i, parts, origin, ray, travel, beam_radius, random, hit);
  }

  // Nearer than a few metres, a lidar's optics gain nothing more.
  float fading = view.reach / (hit.range + 6);
  float echo = hit.echo * fading * fading * (hit.pane < hit.range ? BEHIND_GLASS : 1);
  if (echo * expf(0.6f * random.normal()) < 1 || random.uniform() < view.dropped) return;
  float range = hit.range + view.range_noise * random.normal() + view.beam_error * of_beam.normal();
  if (hit.is_at_edge) range -= view.veiling * logf(random.uniform());
  if (random.uniform() < view.stray) {
    range *= random.uniform();
    hit.thing = GROUND;
  }
  if (range < MIN_RANGE) return;
  Vector point = along(origin, ray, range);
  point.x += view.beam_error * of_beam.normal() / 2;
  point.y += view.beam_error * of_beam.normal() / 2;
  point.z += view.beam_error * of_beam.normal() / 2 + ground_height(view, point.x, point.y);
  if (hit.thing == GROUND) point.z += view.ground_roughness * random.normal();

  float x = (point.x - view.corner[0]) / PILLAR, y = (point.y - view.corner[1]) / PILLAR;
  if (!(x >= 0 && x < CROP && y >= 0 && y < CROP && point.z >= LOWEST && point.z < HIGHEST)) return;
  if (view.voxel > 0 && !is_first_in_voxel(view, point, voxels + sample * MAX_RAYS)) return;
  if (hit.thing != GROUND) atomicAdd(&hits[sample * MAX_THINGS + hit.thing], 1);
  reinterpret_cast<Vector*>(points)[thread] = point;
  // Reservoir sampling, so that a full pillar keeps an even sample.
  int cell = sample * CELLS + int(y) * CROP + int(x);
  int slot = atomicAdd(&counts[cell], 1);
  if (slot >= SLOTS) slot = random.uniform() * (slot + 1);
  if (slot < SLOTS) members[cell * SLOTS + slot] = thread;
}

// A thread for each cell. Lists the pillars, and Autoware's 9 features of each of their points.
// `totals` counts pillars in its high half and points in its low half, so that both come in the
// same order. Whatever finds no room is left out.
extern "C" __global__ void gather(const View* views, const float* points, const int* counts,
                                  const int* members, int max_pillars, int max_points,
                                  unsigned long long* totals, float* features,
                                  long long* cell_of_pillar, long long* count_of_pillar) {
  int cell = blockIdx.x * blockDim.x + threadIdx.x;
  int count = counts[cell] < SLOTS ? counts[cell] : SLOTS;
  if (!count) return;
  unsigned long long earlier = atomicAdd(totals, (1ull << 32) + count);
  int pillar = earlier >> 32;
  int first = earlier & 0xffffffff;
  if (pillar >= max_pillars || first + count > max_points) return;
  cell_of_pillar[pillar] = cell;
  count_of_pillar[pillar] = count;

  const View& view = views[cell / CELLS];
  const Vector* cloud = reinterpret_cast<const Vector*>(points);
  float centre_x = view.corner[0] + (cell % CROP + 0.5f) * PILLAR;
  float centre_y = view.corner[1] + (cell % CELLS / CROP + 0.5f) * PILLAR;
  Vector mean = {0, 0, 0};
  for (int i = 0; i < count; i++) mean = along(mean, cloud[members[cell * SLOTS + i]], 1.f / count);
  for (int i = 0; i < count; i++) {
    Vector p = cloud[members[cell * SLOTS + i]];
    float row[] = {p.x,          p.y,          p.z,            0, p.x - mean.x,
                   p.y - mean.y, p.z - mean.z, p.x - centre_x, p.y - centre_y};
    for (int j = 0; j < 9; j++) features[(first + i) * 9 + j] = row[j];
  }
}

// Returns how many points a road user must have for the network to be asked to find it.
__device__ float fewest_points(const View& view, const Thing& thing) {
  if (thing.label != PEDESTRIAN) return FEWEST_POINTS;
  if (view.voxel > 0) return FEWEST_ON_A_PERSON;
  float x = thing.centre[0] - view.origin[0], y = thing.centre[1] - view.origin[1];
  float beam_step = fabsf(view.elevations[view.beams - 1] - view.elevations[0]) / view.beams;
  float area_of_ray = (x * x + y * y) * beam_step * view.azimuth_step;
  return fminf(fmaxf(LEAST_OF_A_PERSON / area_of_ray, FEWEST_ON_A_PERSON), ALWAYS_ENOUGH);
}

// A thread for each cell of the head. Its row has a score for each class, an Autoware head's 8 box
// values, the weight of the box, and the weight of the scores.
extern "C" __global__ void label(const View* views, const Thing* all_things, const int* hits,
                                 float* targets) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  int sample = thread / (HEAD_SIDE * HEAD_SIDE);
  int column = thread % HEAD_SIDE, row = thread / HEAD_SIDE % HEAD_SIDE;
  const View& view = views[sample];
  float* scores = targets + thread * (CLASSES + 10);
  float* box = scores + CLASSES;
  float& box_weight = box[8];
  float& score_weight = box[9];
  for (int i = 0; i < CLASSES + 9; i++) scores[i] = 0;

  bool is_barely_seen = false;
  float best_nearness = 0.005f;
  for (int i = 0; i < view.things; i++) {
    const Thing& thing = all_things[sample * MAX_THINGS + i];
    if (thing.label == SCENERY) continue;
    int points = hits[sample * MAX_THINGS + i];
    // The centre in cells, from this cell's corner.
    float x = (thing.centre[0] - view.corner[0]) / (PILLAR * STRIDE) - column;
    float y = (thing.centre[1] - view.corner[1]) / (PILLAR * STRIDE) - row;
    float squared_distance = (x - 0.5f) * (x - 0.5f) + (y - 0.5f) * (y - 0.5f);
    if (!points || squared_distance > 16) continue;
    float spread = 0.36f + 0.1f * thing.size[0];
    float nearness = expf(-squared_distance / (2 * spread * spread));
    if (points < fewest_points(view, thing)) {
      is_barely_seen |= nearness > 0.03f;
      continue;
    }
    // The peak has a flat top, so that its height is the same wherever in a cell the centre lies.
    float past_top = fmaxf(sqrtf(squared_distance) - FLAT_TOP, 0) / (0.5f * spread);
    float peak = expf(-past_top * past_top / 2);
    scores[thing.label] = fmaxf(scores[thing.label], peak);

    // A cell learns the box that is nearest to it, over a wider area than the score.
    if (nearness < best_nearness) continue;
    best_nearness = nearness;
    box_weight = sqrtf(peak) / (spread * spread);  // so that each box counts about alike
    box[0] = x;
    box[1] = y;
    box[2] = thing.centre[2] + ground_height(view, thing.centre[0], thing.centre[1]);
    box[3] = logf(thing.size[1]);
    box[4] = logf(thing.size[0]);
    box[5] = logf(thing.size[2]);
    box[6] = -cosf(thing.yaw);  // the sine and cosine of -yaw - pi / 2
    box[7] = -sinf(thing.yaw);
  }
  // What is barely seen is neither demanded nor punished.
  score_weight = !is_barely_seen || box_weight > 0;
}
