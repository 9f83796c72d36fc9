/* The stages' values and derivatives at a point, a batch of steps at a time. */

/* Takes `size` numbers of each step of a batch, which follow each other in `from`. Spare lanes repeat the first. */
__attribute__((noinline)) static void to_lanes(vec *restrict to, const double *from, int size, int count)
{
    int start[LANES];
    for (int lane = 0; lane < LANES; lane++) start[lane] = lane < count ? lane * size : 0;
    EACH (int i = 0; i < size; i++) {
        vec each;
        for (int lane = 0; lane < LANES; lane++) each[lane] = from[start[lane] + i];
        to[i] = each;
    }
}

/* Writes the first `count` lanes, `apart` from each other. */
INLINE void spread(double *to, long long apart, vec values, int count)
{
    if (count == LANES)
        for (int lane = 0; lane < LANES; lane++) to[lane * apart] = values[lane];
    else
        EACH (int lane = 0; lane < count; lane++) to[lane * apart] = values[lane];
}

/* The inverse of `to_lanes`. A value that is not finite becomes `otherwise`. */
__attribute__((noinline)) static void from_lanes(double *restrict to, const vec *from, int size, int count, double otherwise)
{
    EACH (int i = 0; i < size; i++) spread(to + i, size, finite_or(from[i], otherwise), count);
}

static vec *parameters(const program *p, const batch *b) { return (vec *)p->parameters + (b - p->batches) * p->stride; }

static void take_data(const program *p)
{
    for (const batch *b = p->batches; b != p->batches + p->batch_count; b++)
        to_lanes(parameters(p, b), p->data + b->first * p->stride, p->stride, b->count);
}

/* Evaluates the constraints into `residual`, and returns the cost. */
__attribute__((noinline)) static double evaluate(const program *p, const double *point)
{
    double total = 0;
    for (const batch *b = p->batches; b != p->batches + p->batch_count; b++) {
        const step *s = p->steps + b->first;
        vec *w = (vec *)p->work, *cost = w + s->width, *rows = cost + 1;
        to_lanes(w, point + s->column, s->width, b->count);
        p->stages[s->stage].values(b->count, (const void *[]){w, parameters(p, b)}, (void *[]){cost, rows});
        from_lanes(p->residual + s->row, rows, s->height, b->count, NOT_FINITE);
        EACH (int lane = 0; lane < b->count; lane++, s++) {
            total += finite_or(*cost, NOT_FINITE)[lane];
            EACH (int i = 0; i < s->gaps; i++) p->residual[s->row + i] += point[s->column + s->width + i];
        }
    }
    return total;
}

/* Evaluates `gradient`, the steps' matrices, and `imbalance` but for the bounds' part in it. */
static void differentiate(const program *p)
{
    const vec weight = all(1);
    for (const batch *b = p->batches; b != p->batches + p->batch_count; b++) {
        const step *s = p->steps + b->first;
        const stage *code = p->stages + s->stage;
        const int count = b->count;
        vec *w = (vec *)p->work, *lagrangian = w + s->width, *gradient = lagrangian + s->width;
        vec *multipliers = gradient + s->width, *entries = multipliers + s->height;
        to_lanes(w, p->point + s->column, s->width, count);
        to_lanes(multipliers, p->multiplier + s->row, s->height, count);
        code->curvatures(count, (const void *[]){w, parameters(p, b), &weight, multipliers},
                         (void *[]){lagrangian, entries + code->slopes, gradient, entries});
        from_lanes(p->imbalance + s->column, lagrangian, s->width, count, 0);
        from_lanes(p->gradient + s->column, gradient, s->width, count, 0);
        double *block = p->blocks + (long long)s->block * SPAN;
        const long long apart = count > 1 ? (long long)(s[1].block - s->block) * SPAN : 0;
        EACH (const int *place = code->places, *end = place + 2 * code->kept; place != end; place += 2)
            spread(block + place[1], apart, finite_or(entries[place[0]], 0), count);
    }
    for (const step *s = p->steps; s != p->steps + p->count; s++) {
        EACH (int i = 0; i < s->states; i++) p->imbalance[s->column + i] += p->multiplier[s[-1].row + i];
        EACH (int i = 0; i < s->height; i++) p->blocks[(s->block + 1LL + s->width + i) * SPAN] = p->residual[s->row + i];
    }
}
