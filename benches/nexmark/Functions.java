import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.annotation.FunctionHint;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.table.functions.TableFunction;

/** What Flink's queries need beyond SQL. Both work on Flink's own strings, so nothing is converted. */
public class Functions {
    /** For q14, which Nexmark defines with a function of the user's. */
    public static class CountLetter extends ScalarFunction {
        public long eval(
                @DataTypeHint(value = "STRING", bridgedTo = StringData.class) StringData text, Integer letter) {
            long count = 0;
            for (byte unit : text.toBytes()) {
                if (unit == letter) count++;
            }
            return count;
        }
    }

    /** For q13. Flink's file connector cannot serve lookups, and a plain join would store every bid. */
    @FunctionHint(output = @DataTypeHint(value = "STRING", bridgedTo = StringData.class))
    public static class SideValue extends TableFunction<StringData> {
        private final Map<Long, StringData> values = new HashMap<>();

        @Override
        public void open(FunctionContext context) throws IOException {
            for (String line : Files.readAllLines(Path.of(context.getJobParameter("side", null)))) {
                String[] cells = line.split(",");
                values.put(Long.valueOf(cells[0]), StringData.fromString(cells[1]));
            }
        }

        public void eval(Long key) {
            StringData value = values.get(key);
            if (value != null) collect(value);
        }
    }
}
