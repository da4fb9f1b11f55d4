package weir.flink;

import java.math.BigDecimal;
import java.math.MathContext;
import java.time.LocalDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.UnaryOperator;
import org.apache.flink.table.functions.AggregateFunction;

/** The aggregates that Flink SQL lacks, or computes too roughly. */
public final class Aggregates {
    private Aggregates() { }

    /** An exact sum of floats. That of the finite ones is `high + low + rest`, and everyday values need no rest. */
    public static final class Total {
        /** No number of floats below this can add up to an overflow. */
        private static final double HUGE = 0x1p900;

        public long count;
        /** A NaN counts as infinite in both directions. */
        public long positiveInfinities;
        public long negativeInfinities;
        public double high;
        public double low;
        /** It is text, since a DECIMAL cannot hold every float. */
        public String rest = "0";

        void add(Double value, int sign) {
            if (value == null) {
                return;
            }
            count += sign;
            if (Double.isFinite(value)) {
                addFinite(value * sign);
            } else {
                positiveInfinities += value == Double.NEGATIVE_INFINITY ? 0 : sign;
                negativeInfinities += value == Double.POSITIVE_INFINITY ? 0 : sign;
            }
        }

        private void addFinite(double value) {
            double left = value;
            if (Math.abs(value) < HUGE) {
                double error = roundingError(high, value);
                high += value;
                left = roundingError(low, error);
                low += error;
            }
            if (left != 0) {
                rest = new BigDecimal(rest).add(new BigDecimal(left)).toString();
            }
        }

        /** What the float `a + b` leaves out. */
        private static double roundingError(double a, double b) {
            double sum = a + b;
            double fromB = sum - a;
            return (a - (sum - fromB)) + (b - fromB);
        }

        void merge(Total other) {
            count += other.count;
            positiveInfinities += other.positiveInfinities;
            negativeInfinities += other.negativeInfinities;
            addFinite(other.high);
            addFinite(other.low);
            rest = new BigDecimal(rest).add(new BigDecimal(other.rest)).toString();
        }

        Double sum() {
            if (count == 0) {
                return null;
            } else if (positiveInfinities > 0) {
                return negativeInfinities > 0 ? Double.NaN : Double.POSITIVE_INFINITY;
            } else if (negativeInfinities > 0) {
                return Double.NEGATIVE_INFINITY;
            } else if (rest.equals("0")) {
                return high + low;
            }
            return new BigDecimal(rest).add(new BigDecimal(high)).add(new BigDecimal(low)).doubleValue();
        }
    }

    /** SUM rounds at each row. So it depends on their order, and keeps an overflow or a NaN whose row has gone. */
    public static final class SumFloats extends AggregateFunction<Double, Total> {
        @Override
        public Total createAccumulator() {
            return new Total();
        }

        public void accumulate(Total total, Double value) {
            total.add(value, 1);
        }

        public void retract(Total total, Double value) {
            total.add(value, -1);
        }

        public void merge(Total total, Iterable<Total> others) {
            others.forEach(total::merge);
        }

        @Override
        public Double getValue(Total total) {
            return total.sum();
        }
    }

    /** Exact sums as text, since a DECIMAL cannot hold every float. */
    public static final class Moments {
        public long count;
        public long unbounded;
        public String sum = "0";
        public String squares = "0";

        void add(long rows, long notFinite, BigDecimal more, BigDecimal moreSquares) {
            count += rows;
            unbounded += notFinite;
            sum = new BigDecimal(sum).add(more).toString();
            squares = new BigDecimal(squares).add(moreSquares).toString();
        }

        void add(Double value, int sign) {
            if (value != null) {
                BigDecimal exact = Double.isFinite(value) ? new BigDecimal(value) : BigDecimal.ZERO;
                BigDecimal signed = exact.multiply(BigDecimal.valueOf(sign));
                add(sign, Double.isFinite(value) ? 0 : sign, signed, signed.multiply(exact));
            }
        }

        Double variance() {
            return fromVariance(variance -> variance);
        }

        Double deviation() {
            return fromVariance(variance -> variance.sqrt(MathContext.DECIMAL128));
        }

        private Double fromVariance(UnaryOperator<BigDecimal> measure) {
            if (count < 2 || unbounded > 0) {
                return count < 2 ? null : (Double) Double.NaN;
            }
            BigDecimal rows = BigDecimal.valueOf(count);
            BigDecimal spread = new BigDecimal(squares).multiply(rows).subtract(new BigDecimal(sum).pow(2));
            BigDecimal pairs = rows.multiply(rows.subtract(BigDecimal.ONE));
            return measure.apply(spread.divide(pairs, MathContext.DECIMAL128)).doubleValue();
        }
    }

    /** STDDEV_SAMP subtracts sums of floats, which loses every digit of a small spread around a large mean. */
    public static class Stddev extends AggregateFunction<Double, Moments> {
        @Override
        public Moments createAccumulator() {
            return new Moments();
        }

        public void accumulate(Moments moments, Double value) {
            moments.add(value, 1);
        }

        public void retract(Moments moments, Double value) {
            moments.add(value, -1);
        }

        public void merge(Moments moments, Iterable<Moments> others) {
            others.forEach(other -> moments.add(
                    other.count, other.unbounded, new BigDecimal(other.sum), new BigDecimal(other.squares)));
        }

        @Override
        public Double getValue(Moments moments) {
            return moments.deviation();
        }
    }

    /** VAR_SAMP has the same fault as STDDEV_SAMP. */
    public static final class Variance extends Stddev {
        @Override
        public Double getValue(Moments moments) {
            return moments.variance();
        }
    }

    public static final class Frame {
        public String function;
        public List<Long> times = new ArrayList<>();
        public List<String> values = new ArrayList<>();

        String result() {
            var present = values.stream().filter(Objects::nonNull);
            return Values.text(switch (function) {
                case "count" -> present.count();
                case "count_distinct" -> present.distinct().count();
                case "sum" -> present.map(BigDecimal::new).reduce(BigDecimal::add).orElse(null);
                case "sum_floats" -> {
                    Total total = new Total();
                    present.forEach(value -> total.add(Double.valueOf(value), 1));
                    yield total.sum();
                }
                case "min" -> present.min(String::compareTo).orElse(null);
                default -> {
                    Moments moments = new Moments();
                    present.forEach(value -> moments.add(Double.valueOf(value), 1));
                    yield function.equals("variance") ? moments.variance() : moments.deviation();
                }
            });
        }
    }

    /** An aggregate of the latest rows, which come in time order. A RANGE frame would take in later equals too. */
    public static final class Recent extends AggregateFunction<String, Frame> {
        @Override
        public Frame createAccumulator() {
            return new Frame();
        }

        public void accumulate(Frame frame, String function, String value, LocalDateTime time, Long over) {
            frame.function = function;
            while (!frame.times.isEmpty() && frame.times.get(0) <= Clocks.micros(time) - over) {
                frame.times.remove(0);
                frame.values.remove(0);
            }
            if (value != null) {
                frame.times.add(Clocks.micros(time));
                frame.values.add(value);
            }
        }

        @Override
        public String getValue(Frame frame) {
            return frame.result();
        }
    }

    /** An aggregate of the last rows. With a ROWS frame, a batch job would have no COUNT(DISTINCT). */
    public static final class LastRows extends AggregateFunction<String, Frame> {
        @Override
        public Frame createAccumulator() {
            return new Frame();
        }

        public void accumulate(Frame frame, String function, String value, Integer rows) {
            frame.function = function;
            frame.values.add(value);
            if (frame.values.size() > rows) {
                frame.values.remove(0);
            }
        }

        @Override
        public String getValue(Frame frame) {
            return frame.result();
        }
    }

    public static final class History {
        /** The latest values that are not null, oldest first. */
        public List<String> values = new ArrayList<>();
        public String result;
    }

    /** The value that is `distance` before the current row. LAG would count the nulls too. */
    public static final class Lag extends AggregateFunction<String, History> {
        @Override
        public History createAccumulator() {
            return new History();
        }

        public void accumulate(History history, String value, Integer distance) {
            history.result = history.values.size() == distance ? history.values.get(0) : null;
            if (value != null) {
                history.values.add(value);
            }
            if (history.values.size() > distance) {
                history.values.remove(0);
            }
        }

        @Override
        public String getValue(History history) {
            return history.result;
        }
    }
}
