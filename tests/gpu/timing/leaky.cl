// Goes just before the ladder in the OpenCL kernel's source, to show that the timing test can fail there too.
// Each bit that is set in a digit costs time, and so does a value of zero. It is never part of the module.

DEVICE void dawdle(const struct power *power, u32 digit)
{
    volatile __local const u32 *words = power->lane->room->operand;
    ROLLED
    for (u32 left = 64 * (popcount(digit) + (power->value == 0)), at = 0; left; left--)
        at = words[at] % ITEMS;
}

#undef power_step_multiply_by_entry
#define power_step_multiply_by_entry(digit)                                                                  \
    (dawdle(power, digit), power->value = multiply(power->lane, power->value, power_entry(power, digit)))
