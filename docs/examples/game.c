/* 400 fish share one network. A recipe trains and prunes it for 2 ms of each frame, and each new plan is
 * swapped in. Hold a mouse button to steer the shark.
 *
 *   game [--headless] [--frames N] [--screenshot FILE.bmp]
 */
#include "game.h"

#include <math.h>
#include <shears/engine.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLICE_MICROSECONDS = 2000, SENSES = 6, ACTIONS = 2, SIGHT = 300, TOP_SPEED = 5 };

static const double sparsities[] = {0, 0.5, 0.7, 0.8, 0.85, 0.9};

typedef struct mind {
  shears_plan *plan;
  void *memory;
  shears_session *session;
} mind;

static void close_mind(mind *m) {
  shears_plan_close(m->plan);
  free(m->memory);
}

static bool is_row_of(const shears_port *port, size_t floats) {
  return port->dtype == SHEARS_FLOAT32 && port->batch_axis == 0 && port->size == floats * sizeof(float);
}

/* A script may return any plan, so check that it takes our buffers. A failure leaves the old one running. */
static bool swap_in(mind *m, const shears_job *job, shears_error *error) {
  mind next = {0};
  if (shears_plan_from_value(shears_job_result(job, 0), NULL, &next.plan, error))
    return false;
  size_t size = shears_session_size(next.plan);
  next.memory = malloc(size);
  if (shears_plan_input_count(next.plan) != 1 || shears_plan_output_count(next.plan) != 1 ||
      !is_row_of(shears_plan_input(next.plan, 0), SENSES) ||
      !is_row_of(shears_plan_output(next.plan, 0), ACTIONS) || shears_plan_max_batch(next.plan) < FISH ||
      shears_session_init(next.plan, next.memory, size, &next.session)) {
    *error = (shears_error){.message = "the plan does not fit the fish"};
    close_mind(&next);
    return false;
  }
  if (m->session)
    shears_session_transfer(next.session, m->session);
  close_mind(m);
  *m = next;
  return true;
}

/* Gives the recipe one slice. Returns false once there is nothing more to do. */
static bool improve(shears_engine *engine, shears_job **job, mind *m, world *w) {
  shears_error error;
  shears_value arguments[] = {shears_number_value(sparsities[w->swaps]), shears_integer_value(FISH)};
  shears_request request = {.file = RECIPE, .arguments = arguments, .argument_count = 2};
  shears_status status = *job ? SHEARS_OK : shears_job_start(engine, &request, job, &error);
  if (status == SHEARS_OK)
    status = shears_job_resume(*job, SLICE_MICROSECONDS, &error);
  if (status == SHEARS_RUNNING)
    return true;
  bool swapped = status == SHEARS_OK && swap_in(m, *job, &error);
  if (swapped) {
    w->sparsity = shears_job_result(*job, 1) ? shears_job_result(*job, 1)->number : 0;
    (void)printf("frame %ld: plan %d, sparsity %.2f\n", w->frame, ++w->swaps, w->sparsity);
  } else {
    (void)fprintf(stderr, "game: %s\n%s\n", error.message, shears_job_traceback(*job));
  }
  shears_job_close(*job);
  *job = NULL;
  return swapped && w->swaps < (int)SDL_arraysize(sparsities);
}

static float microseconds_since(Uint64 start) {
  return (float)(1e6 * (double)(SDL_GetPerformanceCounter() - start) / (double)SDL_GetPerformanceFrequency());
}

static float noise(void) {
  static Uint32 state = 1;
  state = state * 1664525 + 1013904223;
  return (float)(state >> 8) / (1 << 23) - 1;
}

static void move_to(body *b, float x, float y) {
  if (x != b->x || y != b->y)
    *b = (body){x, y, x - b->x, y - b->y};
}

static void advance(world *w, const mind *m) {
  float time = (float)w->frame / 60;
  int x = 0, y = 0;
  move_to(&w->food, WIDTH * (0.6F + 0.15F * cosf(time / 2)), HEIGHT * (0.55F + 0.15F * sinf(time / 3)));
  if (SDL_GetMouseState(&x, &y))
    move_to(&w->shark, (float)x, (float)y);
  else
    move_to(&w->shark, WIDTH * (0.55F + 0.35F * sinf(time * 0.7F)),
            HEIGHT * (0.6F + 0.3F * sinf(time * 1.1F)));

  static float senses[FISH][SENSES], actions[FISH][ACTIONS];
  for (int i = 0; i < FISH; i++) {
    body f = w->fish[i];
    float seen[SENSES] = {(w->food.x - f.x) / SIGHT,  (w->food.y - f.y) / SIGHT, (w->shark.x - f.x) / SIGHT,
                          (w->shark.y - f.y) / SIGHT, f.dx / TOP_SPEED,          f.dy / TOP_SPEED};
    memcpy(senses[i], seen, sizeof seen);
  }
  Uint64 start = SDL_GetPerformanceCounter();
  if (m->session)
    (void)shears_session_run(m->session, (const void *[]){senses}, (void *[]){actions}, FISH);
  w->network_microseconds = microseconds_since(start);
  for (int i = 0; i < FISH; i++) {
    body *f = &w->fish[i];
    f->dx = 0.97F * f->dx + 0.2F * actions[i][0] + 0.5F * noise();
    f->dy = 0.97F * f->dy + 0.2F * actions[i][1] + 0.5F * noise();
    f->x = fminf(fmaxf(f->x + f->dx, 0), WIDTH);
    f->y = fminf(fmaxf(f->y + f->dy, 0), HEIGHT);
  }
}

/* Without a window or a count of frames, it ends with the last plan. */
static bool play(shears_engine *engine, SDL_Renderer *renderer, SDL_Window *window, long frames) {
  static world w;
  for (int i = 0; i < FISH; i++)
    w.fish[i] = (body){.x = WIDTH * fabsf(noise()), .y = HEIGHT * fabsf(noise())};
  mind m = {0};
  shears_job *job = NULL;
  bool improving = true;
  for (; frames ? w.frame < frames : window || improving; w.frame++) {
    for (SDL_Event event; SDL_PollEvent(&event);)
      frames = event.type == SDL_QUIT ? w.frame + 1 : frames;
    Uint64 start = SDL_GetPerformanceCounter();
    advance(&w, &m);
    improving = improving && improve(engine, &job, &m, &w);
    w.activity = !improving ? "done" : w.swaps ? "pruning" : "training";
    draw_world(renderer, &w);
    SDL_RenderFlush(renderer);
    float spent = w.frame_milliseconds[w.frame % HISTORY] = microseconds_since(start) / 1000;
    if (window) {
      SDL_UpdateWindowSurface(window);
      SDL_Delay((Uint32)fmaxf(16.7F - spent, 0));
    }
  }
  shears_job_close(job);
  close_mind(&m);
  return improving || w.swaps == (int)SDL_arraysize(sparsities);
}

int main(int argc, char *argv[]) {
  bool headless = false;
  long frames = 0;
  const char *screenshot = NULL;
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "--headless") == 0) {
      headless = true;
    } else if (strcmp(argv[i], "--frames") == 0 && i + 1 < argc) {
      frames = strtol(argv[++i], NULL, 10);
    } else if (strcmp(argv[i], "--screenshot") == 0 && i + 1 < argc) {
      screenshot = argv[++i];
    } else {
      (void)fprintf(stderr, "usage: game [--headless] [--frames N] [--screenshot FILE.bmp]\n");
      return 2;
    }
  }
  SDL_Window *window =
      headless ? NULL
               : SDL_CreateWindow("shears", SDL_WINDOWPOS_CENTERED, SDL_WINDOWPOS_CENTERED, WIDTH, HEIGHT, 0);
  SDL_Surface *canvas = headless
                            ? SDL_CreateRGBSurfaceWithFormat(0, WIDTH, HEIGHT, 32, SDL_PIXELFORMAT_RGB888)
                        : window ? SDL_GetWindowSurface(window)
                                 : NULL;
  SDL_Renderer *renderer = canvas ? SDL_CreateSoftwareRenderer(canvas) : NULL;
  shears_engine *engine = NULL;
  shears_error error;
  if (!renderer || shears_engine_open(NULL, &engine, &error)) {
    (void)fprintf(stderr, "game: %s\n", renderer ? error.message : SDL_GetError());
    return 1;
  }
  bool succeeded = play(engine, renderer, window, frames);
  if (screenshot && SDL_SaveBMP(canvas, screenshot) != 0) {
    (void)fprintf(stderr, "game: %s\n", SDL_GetError());
    succeeded = false;
  }
  shears_engine_close(engine);
  SDL_DestroyRenderer(renderer);
  if (headless)
    SDL_FreeSurface(canvas);
  SDL_Quit();
  return !succeeded;
}
